"""What a Quarto page imports: stored results, Markdown tables, and the plot style."""

from seulab.site.estimates import Estimate
from seulab.site.page import configure_page, show_table
from seulab.site.results import StudyResults, load

__all__ = ["Estimate", "StudyResults", "configure_page", "load", "show_table"]
