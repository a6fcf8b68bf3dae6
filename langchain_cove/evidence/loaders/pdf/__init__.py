"""Converting a PDF to text. Distances are in points, and thresholds in ems: multiples of the font size."""
