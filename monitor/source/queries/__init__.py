"""The queries behind the analyses, which need more than the stored sums."""
