"""Moving datasets: download, publish, dataset cards and export."""
