"""Order statistics: sorting, exact selection and ranks."""
