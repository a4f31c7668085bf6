"""Tables larger than memory, and work spread over machines."""
