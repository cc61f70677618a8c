"""What a program may say, and how it is compiled and metered."""
