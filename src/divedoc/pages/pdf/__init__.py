"""PDF files, rendered through PDFium."""
