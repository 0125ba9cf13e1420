"""Reading of tables, and their encoding as feature matrices."""
