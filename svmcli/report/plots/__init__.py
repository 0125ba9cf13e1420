"""Figures of finished results, as PNG, SVG or PDF."""
