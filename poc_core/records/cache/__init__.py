"""What the lake keeps so that an unchanged file is not read again."""
