"""GPUs and TPUs: which exist, who has reserved them, and which one a job gets."""
