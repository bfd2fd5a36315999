SELECT customers.name, coalesce(sum(orders.cents), 0) AS total
FROM customers LEFT JOIN orders ON orders.customer = customers.id AND orders.state = 'paid'
GROUP BY customers.id
ORDER BY total DESC, name;
