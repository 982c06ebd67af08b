"""Why a gradient is missing or not finite, and pictures of tapes. Nothing here loads until it is used."""
