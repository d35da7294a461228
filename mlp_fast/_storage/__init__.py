"""Files and pickles, and the migration of earlier formats."""
