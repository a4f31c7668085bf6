"""From files to tables to designs."""
