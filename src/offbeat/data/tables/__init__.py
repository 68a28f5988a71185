"""Reading tables, from their cells to raw steps."""
