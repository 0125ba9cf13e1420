"""Text, JSON, CSV and plots of finished results."""
