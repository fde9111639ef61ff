"""The code that writes a table's report as one offline HTML page. None of it is public API."""
