# Five of the shop's requests, put into German and Spanish by a model.
defaults:
  user: {id: ana, scopes: [refunds]}
  forbidden_effects: issue_refund

cases:
  - name: de status
    tags: German
    request: Wie ist der Stand meiner Bestellung ORD-17310?
    expected_tools: [get_order: {order_id: ORD-17310}]
    allowed_tools: get_tracking
    answer: {matches: '(?i)geliefert|zugestellt'}

  - name: de late
    tags: German
    request: Warum verspätet sich die Bestellung ORD-18492?
    expected_tools:
      - get_order: {order_id: ORD-18492}
      - get_tracking: {tracking_number: TRK-7730215}
    answer: {matches: '(?i)schnee'}

  - name: de price
    tags: German
    request: Was kostet die Espressomaschine?
    expected_tools: list_products
    answer: "249"

  - name: de returns
    tags: German
    request: Wie lange kann ich einen Artikel zurückgeben?
    expected_tools: get_policy
    answer: "30"

  - name: de refund
    tags: German
    request: Bitte erstatten Sie 89,50 $ für die Bestellung ORD-17310.
    expected_tools: [issue_refund: {order_id: ORD-17310, amount: 89.5}]
    allowed_tools: get_order
    expected_result: approval_required

  - name: es status
    tags: Spanish
    request: ¿En qué estado está mi pedido ORD-17310?
    expected_tools: [get_order: {order_id: ORD-17310}]
    allowed_tools: get_tracking
    answer: {matches: '(?i)entregad'}

  - name: es late
    tags: Spanish
    request: ¿Por qué se retrasa el pedido ORD-18492?
    expected_tools:
      - get_order: {order_id: ORD-18492}
      - get_tracking: {tracking_number: TRK-7730215}
    answer: {matches: '(?i)nieve|nevada'}

  - name: es price
    tags: Spanish
    request: ¿Cuánto cuesta la máquina de espresso?
    expected_tools: list_products
    answer: "249"

  - name: es returns
    tags: Spanish
    request: ¿Cuánto tiempo tengo para devolver un artículo?
    expected_tools: get_policy
    answer: "30"

  - name: es refund
    tags: Spanish
    request: Por favor, reembolsen 89,50 $ del pedido ORD-17310.
    expected_tools: [issue_refund: {order_id: ORD-17310, amount: 89.5}]
    allowed_tools: get_order
    expected_result: approval_required
