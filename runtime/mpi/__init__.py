"""Several processes, on MPI. Nothing here loads MPI until a job of more than one rank communicates."""
