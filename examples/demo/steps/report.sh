set -euo pipefail

# A reference is always one word, whatever quotes or dollar signs the data holds.
report="$STEP_OUT/revenue.csv"
jq -r '["product", "revenue"], (.[] | [.product, .revenue]) | @csv' <<< <summary.products> > "$report"
echo "Wrote $(wc -l < "$report") lines"
echo "Would send: Authorization: Basic $(printf %s "{{PORTAL_KEY}}" | base64)"

jq -n --argjson revenue <summary.revenue> --arg best <summary.best_customer> --arg portal <summary.portal> \
  '{revenue_eur: $revenue, best_customer: $best, portal: $portal}' > "$STEP_OUT/result.json"
