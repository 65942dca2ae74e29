# Sling's description of the API of paged-api.js. Its default rate limit, 2 requests a second, is lifted.
name: items
endpoints:
  items:
    state: { url: "BASE_URL/items" }
    request: { url: "${state.url}", rate: 100000 }
    pagination:
      next_state: { url: "${response.json.next}" }
      stop_condition: "is_null(response.json.next)"
    response:
      records: { jmespath: "data[]" }
