"""Write down a function's tensor operations while torch runs it."""
