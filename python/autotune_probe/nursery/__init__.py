"""The process that imports a script's libraries once, and forks for each warm trial."""
