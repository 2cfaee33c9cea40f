"""What each operation means to a derivative, as tables. Rules know no control flow."""
