"""Labels, HTML reports and plots."""
