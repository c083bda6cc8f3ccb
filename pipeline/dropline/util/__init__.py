"""What any program needs: errors, limits, text, files, time and names."""
