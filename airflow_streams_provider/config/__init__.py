"""Stream files, translated into options."""
