name: shop
source:
  connections:
    - connectionId: shop
      tables:
        - customers
        - name: orders
          targetName: paid_orders
          where: total > 0
target:
  id: dwh
  spec:
    db:
      schemaPolicy: create_missing_only
      writeMode: upsert
