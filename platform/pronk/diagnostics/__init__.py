"""Why a run is slow, or is not learning."""
