"""Query sets, metrics, statistics, tuning, reports and plots."""
