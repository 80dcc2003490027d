"""The metrics of a job that never calls `report`, from what it prints or gives to libraries."""
