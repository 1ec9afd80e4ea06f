"""What runs have shown: measures, statistics, a verdict, tables and charts."""
