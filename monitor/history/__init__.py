"""Reading the stored sums: recent ones in memory, breakdowns and reports."""
