"""The built-in hooks, and the loading of users' own."""
