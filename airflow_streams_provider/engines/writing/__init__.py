"""What exports and lakes share to write rows into files."""
