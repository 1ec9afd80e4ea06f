"""The parts that the default agent is built from: layers, encoders, memories, distributions and scalers."""
