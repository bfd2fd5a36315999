SELECT card, count(*) AS overdue
FROM loans JOIN members ON members.id = loans.member
WHERE returned IS NULL AND due < '2024-03-01'
GROUP BY card
ORDER BY overdue DESC, card;
