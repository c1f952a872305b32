"""XLA's HLO: shapes, instructions, text, and what each operation means."""
