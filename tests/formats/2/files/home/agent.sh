# Runs each line of its prompt that starts with "$ ".
PROMPT=$(cat)
result() { printf '{"status": "%s", "summary": "%s"}' "$1" "$2" > "$DROPLINE_RESULT"; }
eval "$(printf '%s\n' "$PROMPT" | sed -n 's/^[$] //p')"
