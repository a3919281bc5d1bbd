"""`moorage plan` reports what lands where, what stays pending and what it costs."""
