"""SeaTunnel's job files, translated into options."""
