"""Schedule gangs. Nothing here is imported until some pod belongs to one."""
