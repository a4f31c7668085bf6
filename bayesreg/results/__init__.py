"""Result types, shared by both engines."""
