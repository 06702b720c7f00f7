"""Reports: single HTML files that need nothing from outside."""
