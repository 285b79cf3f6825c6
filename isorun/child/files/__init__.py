"""In each Python process of a job: serves the run's stored files, and records which others the job uses."""
