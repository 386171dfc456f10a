"""Code for this repository's own pages and case studies. It is not in the `seulab` wheel."""
