"""The SQL that pairs predictions with actuals and adds the pairs up."""
