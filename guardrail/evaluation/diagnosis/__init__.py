"""LDT's study on a user's texts: `corpus` picks the rows, `study` measures, `figures` and `report` show."""
