"""The tables of a benchmark: their content, and their rendering as text, Markdown and LaTeX."""
