"""`--lose` and `--drain` show what happens to a settled plan when nodes or clusters go away."""
