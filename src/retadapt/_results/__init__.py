"""What all results share: their text, figures, page and files."""
