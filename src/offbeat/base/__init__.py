"""What every package needs: errors, settings and safe files."""
