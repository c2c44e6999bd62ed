"""Generic decoding of bytes, tables, numbers and times. It knows of no scheduler's formats."""
