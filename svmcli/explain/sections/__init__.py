"""The sections of an explanation, each built as document blocks."""
